libucc_la_SOURCES += src/matching/matching.c
