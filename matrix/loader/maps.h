// Chooses the maps that are made, and gives them the sizes that a loader would.
#pragma once

#include <bpf/libbpf.h>

// Leaves only the constants. No map is pinned.
void maps_leave_out_all(struct bpf_object *object);

// Takes a map's name, or the section of some variables.
void maps_keep(struct bpf_object *object, const char *name);

// Takes "stacks.max_entries=1024". Returns what is wrong, or NULL. A size of "outer.inner" is only
// checked here, and is used by maps_guess_sizes.
const char *maps_set_size(struct bpf_object *object, const char *assignment);

typedef void maps_note(const char *map, const char *field, unsigned value);

// Tells `note` of the first map whose value size is not the only one that its type allows.
void maps_find_wrong_size(const struct bpf_object *object, maps_note *note);

// Fills in each size that is 0 and must not be, and tells `note` of it. `options` are the loader's
// words, up to a null pointer.
void maps_guess_sizes(struct bpf_object *object, char **options, maps_note *note);
