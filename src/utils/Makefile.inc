libutils_la_SOURCES += src/utils/coll.c
libutils_la_SOURCES += src/utils/datatype.c
