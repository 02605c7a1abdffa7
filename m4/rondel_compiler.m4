# Warnings, --enable-werror and --enable-sanitizer.
AC_DEFUN([RONDEL_COMPILER], [
AC_ARG_ENABLE([werror],
    [AS_HELP_STRING([--enable-werror], [treat warnings as errors])])
AC_ARG_ENABLE([sanitizer],
    [AS_HELP_STRING([--enable-sanitizer=LIST],
        [build with -fsanitize=LIST, such as address,undefined or thread])])

WARNING_FLAGS="-Wall -Wextra -Wshadow -Wundef -Wformat=2 -Wvla"
AS_IF([test "$enable_werror" = yes], [WARNING_FLAGS="$WARNING_FLAGS -Werror"])
AC_SUBST([WARNING_FLAGS])

AS_CASE([$enable_sanitizer],
    [''|no], [SANITIZER=],
    [yes], [SANITIZER=address,undefined],
    [SANITIZER=$enable_sanitizer])
AS_IF([test -n "$SANITIZER"], [SANITIZER_FLAGS="-fsanitize=$SANITIZER \
-fno-sanitize-recover=all -fno-omit-frame-pointer"])
AC_SUBST([SANITIZER])
AC_SUBST([SANITIZER_FLAGS])

# The exit handler must outlive a dlclose().
AS_CASE([$host_os], [linux*], [NODELETE_FLAGS=-Wl,-z,nodelete])
AC_SUBST([NODELETE_FLAGS])

AC_SEARCH_LIBS([fegetenv], [m])
AC_SEARCH_LIBS([dlopen], [dl])
AC_SEARCH_LIBS([shm_open], [rt])
])
