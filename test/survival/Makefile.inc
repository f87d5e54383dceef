check_PROGRAMS += test/survival/tests
test_survival_tests_SOURCES = test/survival/consensus_test.c test/survival/simulator.c \
	test/survival/cuts.c test/survival/grow.c test/survival/late.c \
	test/runtime/calls.c src/membership/clique.c src/membership/consensus.c
test_survival_tests_CPPFLAGS = $(TEST_CPPFLAGS)
test_survival_tests_LDADD = $(TEST_LIBS)
