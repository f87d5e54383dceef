# libucc_la_SOURCES += src/core/file.c
# libucc_la_LIBADD += $(X_LIBS)
