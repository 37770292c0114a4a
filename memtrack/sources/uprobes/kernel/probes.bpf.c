// The programs as every kernel from 5.10 on can load them.
#include "sources/uprobes/kernel/programs.h"
