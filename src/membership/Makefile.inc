libucc_la_SOURCES += src/membership/address.c src/membership/address_find.c \
	src/membership/agreement.c src/membership/clique.c src/membership/consensus.c \
	src/membership/growth.c src/membership/lifetime.c src/membership/params.c \
	src/membership/shrink.c src/membership/split.c src/membership/team.c src/membership/wireup.c
