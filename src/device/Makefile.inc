libucc_la_SOURCES += src/device/device.c src/device/engine.c src/device/routes.c \
	src/device/run.c src/device/staging.c src/device/trigger.c
