libucc_la_SOURCES += src/core/args.c src/core/context.c src/core/generic.c src/core/group.c \
	src/core/loopback.c src/core/memory.c src/core/message.c src/core/overlap.c src/core/progress.c \
	src/core/progress_thread.c src/core/scratch.c src/core/select.c src/core/signature.c \
	src/core/task.c src/core/team.c src/core/transports.c src/core/helpers.c src/core/own_cores.c
