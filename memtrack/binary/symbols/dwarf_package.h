// A .dwp file: the .dwo files of a program built with -gsplit-dwarf, packed into one.
//
// libdw reads these only from version 0.191, and only beside a file that it opened by name. It does
// read .dwo files, so one unit at a time is presented to it as one.
#pragma once

#include "binary/symbols/elf_file.h"

struct dwarf_package;

// Takes the file. NULL if it is NULL, or is not a package.
struct dwarf_package *dwarf_package_open(struct elf_file *file);
void dwarf_package_close(struct dwarf_package *package);
// The path of a .dwo file with the unit, valid until the next call. NULL if there is no such unit.
const char *dwarf_package_present(struct dwarf_package *package, uint64_t unit_id);
