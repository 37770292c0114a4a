// Its loader takes the program whose function the kernel has.
#include "common.h"

EMPTY_PROGRAM("?fentry/account_page_dirtied", pages)
EMPTY_PROGRAM("?fentry/filemap_dirty_folio", folios)
