libutils_la_SOURCES += src/utils/background.c src/utils/config_problem.c \
	src/utils/config_value.c src/utils/copy.c src/utils/counter_map.c src/utils/helped.c \
	src/utils/names.c src/utils/table.c
