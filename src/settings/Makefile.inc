libucc_la_SOURCES += src/settings/check.c src/settings/fields.c src/settings/file.c \
	src/settings/legacy.c src/settings/lists.c src/settings/log_writer.c src/settings/plugins.c \
	src/settings/resolve.c src/settings/settings.c src/settings/tune.c src/settings/tune_names.c
