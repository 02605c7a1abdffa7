EXTRA_DIST += test/support/lsan.supp test/support/tsan.supp
