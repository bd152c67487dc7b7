// The shim is the library that rangeprof attach preloads. It wraps the functions
// that run a graph (graphs.c) and those that start a program (children.c). It
// loads librangeprof only at the first graph, so that a shell or any other
// child that runs none gets no Go runtime.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <link.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#pragma GCC visibility push(hidden)

// The variables that rangeprof sets.
enum variable { SETTINGS, MISSED, LIBRARY, VARIABLES };

// entry_of returns NAME=VALUE as the process started with it, or NULL. The program
// may have cleared its environment since.
const char *entry_of(enum variable);
// value_of returns the VALUE of that.
const char *value_of(enum variable);

// report_missed tells rangeprof why graphs go unseen, where there is no Go to do that.
void report_missed(const char *reason);
// mark_busy says whether a crash of this process would lose anything.
void mark_busy(bool busy);
// report_file has rangeprof look for a copy of ggml in a program or library. It
// reports whether there is such a file, and may be called after vfork.
bool report_file(int dir, const char *path);

#pragma GCC visibility pop
