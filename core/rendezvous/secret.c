#include "core/rendezvous/secret.h"

#include "core/os/symbols.h"

#include <ctype.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#define FILE_NAME ".rondel-secret"
#define ADVICE "set RONDEL_SECRET to one random text on all ranks"

enum { LEAST_BYTES = 16, RANDOM_BYTES = 32 };

/* ---- libcrypto ---- */

/* The library has exit handlers, so it stays loaded. */
static rondel_status load_libcrypto(rondel_secret *self)
{
    static const char *const names[] = {"libcrypto.so.3", "libcrypto.so.4",
                                        "libcrypto.so.1.1", "libcrypto.so"};
    static const rondel_symbol symbols[] = {
        {"EVP_sha256", offsetof(rondel_secret, sha256)},
        {"HMAC", offsetof(rondel_secret, hmac)},
        {"CRYPTO_memcmp", offsetof(rondel_secret, compare)}};
    void *library = NULL;

    for (size_t i = 0; !library && i < RONDEL_COUNT_OF(names); i++)
        library = dlopen(names[i], RTLD_LAZY | RTLD_LOCAL);
    if (library &&
        !rondel__symbols_find(self, library, symbols, RONDEL_COUNT_OF(symbols)))
        return RONDEL_OK;
    return rondel__fail(RONDEL_ERR_SYSTEM,
                        "checking the job's secret needs OpenSSL's %s, which "
                        "cannot be loaded: install the package openssl",
                        names[0]);
}

/* ---- The file ---- */

static rondel_status fail_on_file(const char *verb, const char *path)
{
    return rondel__fail(RONDEL_ERR_SYSTEM,
                        "cannot %s the job's secret %s (%s): " ADVICE, verb,
                        path, strerror(errno));
}

static bool write_random_line(int fd)
{
    uint8_t random[RANDOM_BYTES];
    char line[2 * RANDOM_BYTES + 1];

    if (getentropy(random, sizeof random) != 0)
        return false;
    for (size_t i = 0; i < sizeof random; i++)
        snprintf(line + 2 * i, 3, "%02x", random[i]);
    line[sizeof line - 1] = '\n';
    errno = ENOSPC; /* for a short write */
    return write(fd, line, sizeof line) == (ssize_t)sizeof line &&
           fsync(fd) == 0;
}

/* All ranks may try this at once. link() lets the first win, also on NFS. */
static rondel_status create_file(const char *path)
{
    rondel_status status = RONDEL_OK;
    char draft[PATH_MAX + 8];
    int fd;

    snprintf(draft, sizeof draft, "%s.XXXXXX", path);
    fd = mkostemp(draft, O_CLOEXEC);
    if (fd < 0)
        return fail_on_file("create", path);
    if (!write_random_line(fd) || (link(draft, path) != 0 && errno != EEXIST))
        status = fail_on_file("create", path);
    close(fd);
    unlink(draft);
    return status;
}

static rondel_status read_file(const char *path, rondel_secret *self)
{
    int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    rondel_status status = RONDEL_OK;
    struct stat file;

    if (fd < 0)
        return fail_on_file("read", path);
    if (fstat(fd, &file) != 0 ||
        read(fd, self->bytes, sizeof self->bytes - 1) < 0)
        status = fail_on_file("read", path);
    else if (file.st_uid != geteuid() || (file.st_mode & (S_IRWXG | S_IRWXO)))
        status = rondel__fail(RONDEL_ERR_SETTING,
                              "the job's secret %s must be this user's own, "
                              "with mode 600: remove it, or " ADVICE,
                              path);
    close(fd);
    return status;
}

static rondel_status load_file(rondel_secret *self)
{
    const char *home = rondel__getenv("HOME");
    rondel_status status = RONDEL_OK;
    char path[PATH_MAX];

    if (!home || snprintf(path, sizeof path, "%s/" FILE_NAME, home) >= PATH_MAX)
        return rondel__fail(RONDEL_ERR_SETTING,
                            "the job needs a secret, and HOME names no folder "
                            "to keep one in: " ADVICE);
    snprintf(self->source, sizeof self->source, "%.255s", path);
    if (access(path, F_OK) != 0)
        status = create_file(path);
    return status == RONDEL_OK ? read_file(path, self) : status;
}

/* Editors, and secrets that are made from files, add such bytes unseen. */
static void keep_first_line(char *text)
{
    static const char byte_order_mark[] = "\xef\xbb\xbf";
    const char *start = text;
    size_t length;

    if (strncmp(start, byte_order_mark, strlen(byte_order_mark)) == 0)
        start += strlen(byte_order_mark);
    start += strspn(start, " \t\r\n");
    length = strcspn(start, "\r\n");
    while (length > 0 && isblank((unsigned char)start[length - 1]))
        length--;
    memmove(text, start, length);
    text[length] = '\0';
}

rondel_status rondel__secret_load(const char *setting, rondel_secret *self)
{
    rondel_status status = RONDEL_OK;

    *self = (rondel_secret){.source = "RONDEL_SECRET"};
    if (*setting)
        snprintf(self->bytes, sizeof self->bytes, "%s", setting);
    else
        status = load_file(self);
    keep_first_line(self->bytes);
    if (status == RONDEL_OK && strlen(self->bytes) < LEAST_BYTES)
        return rondel__fail(RONDEL_ERR_SETTING,
                            "%s must have at least %d bytes; \"openssl rand "
                            "-hex 32\" prints a good secret",
                            self->source, LEAST_BYTES);
    return status == RONDEL_OK ? load_libcrypto(self) : status;
}

/* ---- Proofs ---- */

rondel_status rondel__secret_draw_nonce(rondel_wire_message *message)
{
    if (getentropy(message->nonce, sizeof message->nonce) != 0)
        return rondel__fail_errno("cannot draw random numbers");
    return RONDEL_OK;
}

rondel_status rondel__secret_sign(const rondel_secret *self,
                                  const uint8_t *challenge_nonce,
                                  const rondel_wire_message *hello,
                                  rondel_wire_message *message)
{
    rondel_wire_message covered = *hello;
    rondel_wire_bytes data;

    memset(message->proof, 0, sizeof message->proof);
    if (!self->hmac)
        return RONDEL_OK;
    memcpy(covered.proof, challenge_nonce, sizeof covered.proof);
    data = rondel__wire_encode(&covered);
    data.bytes[data.length++] = (uint8_t)message->type;
    if (!self->hmac(self->sha256(), self->bytes, (int)strlen(self->bytes),
                    data.bytes, data.length, message->proof, NULL))
        return rondel__fail(RONDEL_ERR_SYSTEM,
                            "libcrypto cannot compute an HMAC-SHA256");
    return RONDEL_OK;
}

bool rondel__secret_verify(const rondel_secret *self,
                           const uint8_t *challenge_nonce,
                           const rondel_wire_message *hello,
                           const rondel_wire_message *message)
{
    int (*compare)(const void *, const void *, size_t) =
        self->compare ? self->compare : memcmp;
    rondel_wire_message expected = *message;

    return rondel__secret_sign(self, challenge_nonce, hello, &expected) ==
               RONDEL_OK &&
           compare(expected.proof, message->proof, sizeof expected.proof) == 0;
}
