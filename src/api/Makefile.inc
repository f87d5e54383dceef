libucc_la_SOURCES += src/api/collective.c src/api/config.c src/api/context.c src/api/extensions.c src/api/lib.c \
	src/api/message.c src/api/reduce_local.c src/api/services.c src/api/team.c src/api/version.c
