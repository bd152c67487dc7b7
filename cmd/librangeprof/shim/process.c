// What a process is told by rangeprof, and what it tells in return through files.

#include "shim.h"

static const char *const names[VARIABLES] = {
	[SETTINGS] = "RANGEPROF_ATTACH",
	[MISSED] = "RANGEPROF_ATTACH_MISSED",
	[LIBRARY] = "RANGEPROF_ATTACH_LIBRARY",
};
static char *entries[VARIABLES];

// keep_variables has run by main, or sooner if another library's constructor needs it.
static void keep_variables(void) {
	static bool kept;
	for (int v = 0; !kept && v < VARIABLES; v++) {
		const char *value = getenv(names[v]);
		if (value && asprintf(&entries[v], "%s=%s", names[v], value) < 0) {
			entries[v] = NULL;
		}
	}
	kept = true;
}

const char *entry_of(enum variable v) {
	keep_variables();
	return entries[v];
}

const char *value_of(enum variable v) { return entry_of(v) ? entries[v] + strlen(names[v]) + 1 : NULL; }

void report_missed(const char *reason) {
	static bool told;
	FILE *file = value_of(MISSED) && !told ? fopen(value_of(MISSED), "ae") : NULL;
	if (file) {
		told = true;
		fprintf(file, "%s\n", reason);
		fclose(file);
	}
}

// A file stands for this process while it has watchers, and goes when it exits.
// One that is left tells rangeprof of a crash whose status its parent ignored.
void mark_busy(bool busy) {
	char path[PATH_MAX];
	if (!value_of(MISSED)) {
		return;
	}
	snprintf(path, sizeof path, "%s.%d", value_of(MISSED), (int)getpid());
	if (busy) {
		close(open(path, O_CREAT | O_WRONLY | O_CLOEXEC, 0600));
	} else {
		unlink(path);
	}
}

// Each file gets one link, however often it runs. A script needs none.
bool report_file(int dir, const char *path) {
	struct stat file;
	if (!value_of(MISSED) || fstatat(dir, path, &file, 0) != 0 || !S_ISREG(file.st_mode)) {
		return false;
	}
	int fd = openat(dir, path, O_RDONLY | O_CLOEXEC);
	if (fd < 0) {
		return true;
	}
	char magic[SELFMAG], link[256], target[PATH_MAX] = "";
	snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
	bool is_elf = read(fd, magic, SELFMAG) == SELFMAG && memcmp(magic, ELFMAG, SELFMAG) == 0;
	if (is_elf && readlink(link, target, sizeof target - 1) > 0) {
		snprintf(link, sizeof link, "%s-files/%jx-%jx-%jx", value_of(MISSED),
			(uintmax_t)file.st_dev, (uintmax_t)file.st_ino, (uintmax_t)file.st_ctim.tv_nsec);
		(void)!symlink(target, link);
	}
	close(fd);
	return true;
}

static int report_object(struct dl_phdr_info *object, size_t size, void *data) {
	report_file(AT_FDCWD, *object->dlpi_name ? object->dlpi_name : "/proc/self/exe");
	return 0;
}

// At the end there are also the libraries that the program has opened itself.
__attribute__((constructor, destructor)) static void report_objects(void) {
	int error = errno;
	dl_iterate_phdr(report_object, NULL);
	errno = error;
}

// With this setting CUDA spreads a graph over several streams, and cannot stop
// before they join. It changes no result. A program that sets it later is not watched.
__attribute__((constructor)) static void keep_one_stream(void) { unsetenv("GGML_CUDA_GRAPH_OPT"); }

// AddressSanitizer ends a program in which any library is loaded before its own.
const char *__asan_default_options(void) { return "verify_asan_link_order=0"; }
