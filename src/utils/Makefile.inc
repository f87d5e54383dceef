# libutils_la_SOURCES += src/utils/file.c
