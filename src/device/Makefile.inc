libucc_la_SOURCES += src/device/agreement.c src/device/device.c src/device/host.c src/device/run.c src/device/engine.c \
	src/device/message.c src/device/overtaking.c src/device/placement.c src/device/routes.c src/device/staging.c \
	src/device/trigger.c
