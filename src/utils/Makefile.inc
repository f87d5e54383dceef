libutils_la_SOURCES += src/utils/coll.c
libutils_la_SOURCES += src/utils/config_problem.c
libutils_la_SOURCES += src/utils/config_value.c
libutils_la_SOURCES += src/utils/datatype.c
libutils_la_SOURCES += src/utils/table.c
