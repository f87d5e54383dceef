libucc_la_SOURCES += src/bootstrap/channel.c src/bootstrap/directory.c src/bootstrap/init.c
libucc_la_SOURCES += src/bootstrap/launch.c src/bootstrap/meeting.c src/bootstrap/pmix.c
libucc_la_SOURCES += src/bootstrap/process.c src/bootstrap/presence.c
libucc_la_SOURCES += src/bootstrap/applicant.c src/bootstrap/grow.c src/bootstrap/join.c
