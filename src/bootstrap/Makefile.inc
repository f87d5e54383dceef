# libucc_la_SOURCES += src/bootstrap/file.c
# libucc_la_LIBADD += $(X_LIBS)
