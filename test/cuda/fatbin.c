#include "test/cuda/fatbin.h"

#include <elf.h>
#include <stdint.h>
#include <string.h>

#define FATBIN_MAGIC UINT32_C(0xba55ed50)

enum { KIND_PTX = 1, KIND_CUBIN = 2, MACHINE_CUDA = 190 };

typedef struct file_header {
    uint32_t magic;
    uint16_t version, header_bytes;
    uint64_t body_bytes;
} file_header;

typedef struct entry_header {
    uint16_t kind, version;
    uint32_t header_bytes;
    uint64_t body_bytes;
    uint32_t unknown[3];
    uint32_t arch;
} entry_header;

static bool read_entry(const entry_header *header, fatbin_entry *entry)
{
    const char *data = (const char *)header + header->header_bytes;
    const Elf64_Ehdr *elf = (const void *)data;

    *entry = (fatbin_entry){header->kind == KIND_CUBIN, header->arch, data,
                            header->body_bytes};
    if (!entry->is_cubin)
        return header->kind == KIND_PTX;
    return memcmp(elf->e_ident, ELFMAG, SELFMAG) == 0 &&
           elf->e_machine == MACHINE_CUDA;
}

bool fatbin_entry_at(const void *image, int index, fatbin_entry *entry)
{
    const file_header *file = image;
    const char *body = (const char *)image + file->header_bytes;

    if (file->magic != FATBIN_MAGIC)
        return false;
    for (uint64_t at = 0; at < file->body_bytes; index--) {
        const entry_header *header = (const void *)(body + at);

        if (index == 0)
            return read_entry(header, entry);
        at += header->header_bytes + header->body_bytes;
    }
    return false;
}

bool fatbin_has_kernel(const fatbin_entry *cubin, const char *name)
{
    static const char prefix[] = ".text.";
    const Elf64_Ehdr *elf = (const void *)cubin->data;
    const Elf64_Shdr *sections = (const void *)(cubin->data + elf->e_shoff);
    const char *names = cubin->data + sections[elf->e_shstrndx].sh_offset;

    for (int i = 0; i < elf->e_shnum; i++) {
        const char *section = names + sections[i].sh_name;

        if (strncmp(section, prefix, strlen(prefix)) == 0 &&
            strcmp(section + strlen(prefix), name) == 0)
            return sections[i].sh_size > 0;
    }
    return false;
}
