# hwloc for the engine; CUnit and zlib for the tests and the training example.
AC_DEFUN([RONDEL_LIBRARIES], [
AS_IF([test -z "$PKG_CONFIG$HWLOC_LIBS"],
    [AC_MSG_ERROR([pkg-config is missing: install
pkg-config (Debian, Ubuntu, conda-forge)])])

PKG_CHECK_MODULES([HWLOC], [hwloc >= 2.0], [],
    [AC_MSG_ERROR([hwloc 2 is missing: install libhwloc-dev (Debian, Ubuntu) or
libhwloc and libxml2-devel (conda-forge)])])

PKG_CHECK_MODULES([CUNIT], [cunit], [rondel_cunit_summary=yes],
    [rondel_cunit_summary="no: 'make check' needs libcunit1-dev (Debian, \
Ubuntu) or cunit (conda-forge)"])
AM_CONDITIONAL([HAVE_CUNIT], [test "$rondel_cunit_summary" = yes])

PKG_CHECK_MODULES([ZLIB], [zlib], [rondel_zlib_summary=yes],
    [rondel_zlib_summary="no: the example needs zlib1g-dev (Debian, Ubuntu) \
or zlib (conda-forge)"])
AM_CONDITIONAL([HAVE_ZLIB], [test "$rondel_zlib_summary" = yes])
])
