/* Tuning tables, as `sylvite tune` writes them. See docs/tuning.md. */
#pragma once
#include <sylvite/runtime.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Makes later calls, on every thread, follow the table in this file. If it can't be read, the table in use stays.
 * NULL restores the first one: that of the file SYLVITE_TUNING names, or else the embedded one, or else none. */
sylvite_status sylvite_load_tuning(const char *path);

/* Likewise, from a table's text. */
sylvite_status sylvite_set_tuning(const char *text, size_t bytes);

#ifdef __cplusplus
}
#endif
