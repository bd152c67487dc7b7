// Passes the shim on to a child that is given an environment of its own.
//
// Within libc these functions call each other directly, so each needs a wrapper.
// Most may be called after vfork, and so allocate only on the stack.

#include "shim.h"

#include <spawn.h>
#include <stdarg.h>
#include <sys/syscall.h>

static struct {
	__typeof__(execve) *execve, *execvpe;
	__typeof__(fexecve) *fexecve;
	__typeof__(posix_spawn) *spawn, *spawnp;
	__typeof__(system) *system;
	__typeof__(popen) *popen;
} libc;

static const char *shim; // this library's file

// find_libc has run by main, or sooner if another library's constructor needs it.
__attribute__((constructor)) static void find_libc(void) {
	Dl_info own;
	if (libc.popen) {
		return;
	}
	shim = dladdr(&libc, &own) ? own.dli_fname : "";
	libc.execve = dlsym(RTLD_NEXT, "execve");
	libc.execvpe = dlsym(RTLD_NEXT, "execvpe");
	libc.fexecve = dlsym(RTLD_NEXT, "fexecve");
	libc.spawn = dlsym(RTLD_NEXT, "posix_spawn");
	libc.spawnp = dlsym(RTLD_NEXT, "posix_spawnp");
	libc.system = dlsym(RTLD_NEXT, "system");
	libc.popen = dlsym(RTLD_NEXT, "popen");
}

static size_t count(char *const list[]) {
	size_t n = 0;
	while (list && list[n]) {
		n++;
	}
	return n;
}

// value_in returns the last value that env has for the variable of an entry, or NULL.
static const char *value_in(char *const env[], const char *entry) {
	size_t name = strcspn(entry, "=") + 1;
	const char *value = NULL;
	for (; env && *env; env++) {
		if (strncmp(*env, entry, name) == 0) {
			value = *env + name;
		}
	}
	return value;
}

static const char preload_name[] = "LD_PRELOAD=";

// preload_size is the room that additions needs for its LD_PRELOAD.
static size_t preload_size(char *const env[]) {
	const char *own = value_in(env, preload_name);
	find_libc();
	return sizeof preload_name + (own ? strlen(own) : 0) + 1 + strlen(shim);
}

enum { MAX_ADDITIONS = VARIABLES + 1 };

// additions lists the entries that env lacks, and a NULL. There are none once
// rangeprof has ended, or where the shim cannot be read, as after chroot.
static void additions(char *const env[], char *preload, char *added[MAX_ADDITIONS + 1]) {
	*added = NULL;
	char files[PATH_MAX];
	snprintf(files, sizeof files, "%s-files", value_of(MISSED) ? value_of(MISSED) : "");
	if (access(files, F_OK) != 0 || access(shim, R_OK) != 0) {
		return;
	}
	for (int v = 0; v < VARIABLES; v++) {
		if (entry_of(v) && !value_in(env, entry_of(v))) {
			*added++ = (char *)entry_of(v);
		}
	}
	const char *own = value_in(env, preload_name);
	if (!own || !strstr(own, shim)) { // a sanitizer's runtime insists on being first
		sprintf(preload, "%s%s%s%s", preload_name, own ? own : "", own && *own ? ":" : "", shim);
		*added++ = preload;
	}
	*added = NULL;
}

static void merge(char *const env[], char *preload, char *merged[]) {
	additions(env, preload, merged);
	size_t added = count(merged), n = added;
	for (; env && *env; env++) {
		bool replaced = added > 0 && merged[added - 1] == preload && !strncmp(*env, preload_name, strlen(preload_name));
		if (!replaced) {
			merged[n++] = *env;
		}
	}
	merged[n] = NULL;
}

// HOOKED declares hooked, which is env with the additions.
#define HOOKED(env) \
	char preload[preload_size(env)], *hooked[count(env) + MAX_ADDITIONS + 1]; \
	merge(env, preload, hooked)

// report_on_path is report_file for the program that a search of PATH finds.
static void report_on_path(const char *name) {
	if (strchr(name, '/')) {
		report_file(AT_FDCWD, name);
		return;
	}
	const char *dir = getenv("PATH") ? getenv("PATH") : "/bin:/usr/bin";
	for (int n; ; dir += n + 1) {
		char path[PATH_MAX];
		n = strcspn(dir, ":");
		snprintf(path, sizeof path, "%.*s%s%s", n, dir, n > 0 ? "/" : "", name);
		if ((access(path, X_OK) == 0 && report_file(AT_FDCWD, path)) || !dir[n]) {
			return;
		}
	}
}

static void report_descriptor(int fd) {
	char path[32];
	snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
	report_file(AT_FDCWD, path);
}

int execve(const char *path, char *const args[], char *const env[]) {
	HOOKED(env);
	report_file(AT_FDCWD, path);
	return libc.execve(path, args, hooked);
}

int execvpe(const char *name, char *const args[], char *const env[]) {
	HOOKED(env);
	report_on_path(name);
	return libc.execvpe(name, args, hooked);
}

int fexecve(int fd, char *const args[], char *const env[]) {
	HOOKED(env);
	report_descriptor(fd);
	return libc.fexecve(fd, args, hooked);
}

int execv(const char *path, char *const args[]) { return execve(path, args, environ); }
int execvp(const char *name, char *const args[]) { return execvpe(name, args, environ); }

// EXEC_LIST calls exec with the arguments from first up to a NULL, and with env,
// which may take one more from rest.
#define EXEC_LIST(exec, path, first, env) \
	va_list rest; \
	size_t n = 1; \
	va_start(rest, first); \
	while (va_arg(rest, char *)) { \
		n++; \
	} \
	va_end(rest); \
	char *args[n + 1]; \
	args[0] = (char *)first; \
	va_start(rest, first); \
	for (size_t i = 1; i <= n; i++) { \
		args[i] = va_arg(rest, char *); \
	} \
	char *const *given = env; \
	va_end(rest); \
	return exec(path, args, given)

int execl(const char *path, const char *first, ...) { EXEC_LIST(execve, path, first, environ); }
int execlp(const char *name, const char *first, ...) { EXEC_LIST(execvpe, name, first, environ); }
int execle(const char *path, const char *first, ...) { EXEC_LIST(execve, path, first, va_arg(rest, char **)); }

int posix_spawn(pid_t *pid, const char *path, const posix_spawn_file_actions_t *actions,
	const posix_spawnattr_t *attributes, char *const args[], char *const env[]) {
	HOOKED(env);
	report_file(AT_FDCWD, path);
	return libc.spawn(pid, path, actions, attributes, args, hooked);
}

int posix_spawnp(pid_t *pid, const char *name, const posix_spawn_file_actions_t *actions,
	const posix_spawnattr_t *attributes, char *const args[], char *const env[]) {
	HOOKED(env);
	report_on_path(name);
	return libc.spawnp(pid, name, actions, attributes, args, hooked);
}

static void quote(FILE *out, const char *word) {
	fputs(" '", out);
	for (; *word; word++) {
		if (*word == '\'') {
			fputs("'\\'", out);
		}
		fputc(*word, out);
	}
	fputc('\'', out);
}

// hooked_command returns a command that runs another in a shell with the additions,
// or NULL if there are none. Changing environ for the call would race with other threads.
static char *hooked_command(const char *command) {
	char preload[preload_size(environ)], *added[MAX_ADDITIONS + 1], *text;
	size_t size;
	additions(environ, preload, added);
	FILE *out = command && *added ? open_memstream(&text, &size) : NULL;
	if (!out) {
		return NULL;
	}
	fputs("export", out);
	for (char **entry = added; *entry; entry++) {
		quote(out, *entry);
	}
	fputs("; exec /bin/sh -c", out);
	quote(out, command);
	fputs(" sh", out);
	return fclose(out) == 0 ? text : NULL;
}

int system(const char *command) {
	char *hooked = hooked_command(command);
	int status = libc.system(hooked ? hooked : command);
	free(hooked);
	return status;
}

FILE *popen(const char *command, const char *mode) {
	char *hooked = hooked_command(command);
	FILE *pipe = libc.popen(hooked ? hooked : command, mode);
	free(hooked);
	return pipe;
}

#ifdef __x86_64__
// raw_syscall is libc's syscall. That cannot be looked up: an allocator may make
// system calls as it starts, and the lookup may allocate.
static long raw_syscall(long number, const long a[6]) {
	register long fourth __asm__("r10") = a[3], fifth __asm__("r8") = a[4], sixth __asm__("r9") = a[5];
	long result;
	__asm__ volatile("syscall"
		: "=a"(result)
		: "a"(number), "D"(a[0]), "S"(a[1]), "d"(a[2]), "r"(fourth), "r"(fifth), "r"(sixth)
		: "rcx", "r11", "memory");
	if (result < 0 && result > -4096) {
		errno = -result;
		return -1;
	}
	return result;
}

int execveat(int dir, const char *path, char *const args[], char *const env[], int flags) {
	HOOKED(env);
	if (*path) {
		report_file(dir, path);
	} else {
		report_descriptor(dir);
	}
	return raw_syscall(SYS_execveat, (long[6]){dir, (long)path, (long)args, (long)hooked, flags});
}

long syscall(long number, ...) {
	long a[6];
	va_list rest;
	va_start(rest, number);
	for (int i = 0; i < 6; i++) {
		a[i] = va_arg(rest, long);
	}
	va_end(rest);
	if (number == SYS_execve && a[0]) { // not by execve, whose next definition may come back here
		HOOKED((char **)a[2]);
		report_file(AT_FDCWD, (char *)a[0]);
		return raw_syscall(number, (long[6]){a[0], a[1], (long)hooked});
	}
	if (number == SYS_execveat && a[1]) {
		return execveat(a[0], (char *)a[1], (char **)a[2], (char **)a[3], a[4]);
	}
	return raw_syscall(number, a);
}
#endif
