// The library that rangeprof attach preloads. It stands in front of four
// functions of ggml's scheduler, and loads librangeprof at the first graph, so
// that a shell or any other child that runs none gets no Go runtime.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <link.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

typedef bool (*eval_callback)(void *tensor, bool ask, void *data);
typedef void (*set_callback)(void *sched, eval_callback, void *data);

// What cmd/librangeprof exports.
static struct {
	uintptr_t (*open)(const char *ggml, void *setter);
	bool (*begin)(uintptr_t watcher, void *graph);
	bool (*wants)(uintptr_t watcher, void *tensor);
	void (*computed)(uintptr_t watcher, void *tensor);
	void (*end)(uintptr_t watcher, int status);
	void (*close)(uintptr_t watcher);
} go;

// A signal's handler would run on a goroutine's stack, and overrun it. So signals
// wait, or go to another thread, while this one is in Go. Go's own threads keep
// the mask that the library was loaded with.
static sigset_t held;
#define IN_GO(statement) do { \
		sigset_t mask; \
		pthread_sigmask(SIG_BLOCK, &held, &mask); \
		statement; \
		pthread_sigmask(SIG_SETMASK, &mask, NULL); \
	} while (0)

// miss tells rangeprof why graphs go unseen, where there is no Go to do that.
static void miss(const char *reason) {
	static bool told;
	const char *path = getenv("RANGEPROF_ATTACH_MISSED");
	FILE *file = path && !told ? fopen(path, "ae") : NULL;
	if (file) {
		told = true;
		fprintf(file, "%s\n", reason);
		fclose(file);
	}
}

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static bool forked; // Go's threads were left behind in the parent

static void before_fork(void) { pthread_mutex_lock(&lock); }
static void in_parent(void) { pthread_mutex_unlock(&lock); }
static void in_child(void) {
	forked = go.open != NULL;
	pthread_mutex_unlock(&lock);
}

__attribute__((constructor)) static void start(void) { pthread_atfork(before_fork, in_parent, in_child); }

// A file stands for this process while it has watchers, and goes when it exits.
// One that is left tells rangeprof of a crash whose status a parent has swallowed.
static void mark_busy(bool busy) {
	const char *stem = getenv("RANGEPROF_ATTACH_MISSED");
	char path[PATH_MAX];
	if (!stem) {
		return;
	}
	snprintf(path, sizeof path, "%s.%d", stem, (int)getpid());
	if (busy) {
		close(open(path, O_CREAT | O_WRONLY | O_CLOEXEC, 0600));
	} else {
		unlink(path);
	}
}

static int watchers;

static void count_watchers(int change) {
	pthread_mutex_lock(&lock);
	mark_busy((watchers += change) > 0);
	pthread_mutex_unlock(&lock);
}

__attribute__((destructor)) static void finish(void) {
	if (watchers > 0) {
		mark_busy(false);
	}
}

static void load(void) {
	sigfillset(&held);
	const int unheld[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGABRT, SIGURG}; // faults, and Go's preemption
	for (size_t i = 0; i < sizeof unheld / sizeof *unheld; i++) {
		sigdelset(&held, unheld[i]);
	}
	// Go changes both of these as it starts, and they are the program's.
	struct sigaction on_pipe;
	struct rlimit files;
	sigaction(SIGPIPE, NULL, &on_pipe);
	getrlimit(RLIMIT_NOFILE, &files);

	const char *path = getenv("RANGEPROF_ATTACH_LIBRARY");
	void *library = NULL;
	IN_GO(library = path ? dlopen(path, RTLD_NOW | RTLD_LOCAL) : NULL);
	void (*ready)(void) = library ? dlsym(library, "rangeprofReady") : NULL;
	if (!ready) {
		const char *cause = dlerror();
		char reason[1024];
		snprintf(reason, sizeof reason, "a process could not load rangeprof's library: %s", cause ? cause : "its name was unset");
		miss(reason);
		return;
	}
	IN_GO(ready());
	sigaction(SIGPIPE, &on_pipe, NULL);
	setrlimit(RLIMIT_NOFILE, &files);
	go.begin = dlsym(library, "rangeprofBegin");
	go.wants = dlsym(library, "rangeprofWants");
	go.computed = dlsym(library, "rangeprofComputed");
	go.end = dlsym(library, "rangeprofEnd");
	go.close = dlsym(library, "rangeprofClose");
	go.open = dlsym(library, "rangeprofOpen");
}

// within looks a function up in an object and in what that links to. The object
// stays loaded, so that the address stays good.
static void *within(const char *object, const char *name) {
	void *handle = object && *object ? dlopen(object, RTLD_LAZY | RTLD_NOLOAD) : NULL;
	void *f = handle ? dlsym(handle, name) : NULL;
	Dl_info found, own;
	return f && dladdr(f, &found) && dladdr(&go, &own) && found.dli_fbase != own.dli_fbase ? f : NULL;
}

// original returns the function that a caller would have got without this
// library. RTLD_NEXT misses a ggml that was loaded locally, as by Python.
static void *original(const char *name, void *caller) {
	void *f = dlsym(RTLD_NEXT, name);
	Dl_info info;
	if (!f && dladdr(caller, &info)) {
		f = within(info.dli_fname, name);
	}
	// After a tail call the return address is some other library's.
	for (struct link_map *object = _r_debug.r_map; !f && object; object = object->l_next) {
		f = within(object->l_name, name);
	}
	if (!f) {
		fprintf(stderr, "rangeprof: the program calls %s, and has no ggml\n", name);
		abort();
	}
	return f;
}

// ORIGINAL declares f. A lookup takes tens of microseconds, so it is kept.
#define ORIGINAL(function) \
	static __thread void *caller; \
	static __thread __typeof__(function) *f; \
	if (caller != __builtin_return_address(0)) { \
		caller = __builtin_return_address(0); \
		f = original(#function, caller); \
	}

// ggml has no getter for a program's own callback, so each scheduler's is kept.
struct scheduler {
	void *address;
	eval_callback callback;
	void *data;
	set_callback set;
	uintptr_t watcher;
	bool running;      // ggml_backend_sched_graph_compute may call its async form
	bool ours, theirs; // who wants the node that was last asked about
	struct scheduler *next;
};

static struct scheduler *schedulers;

// find returns a scheduler's entry, which it makes if need be, and unlinks if asked.
static struct scheduler *find(void *address, bool unlink) {
	pthread_mutex_lock(&lock);
	struct scheduler **link = &schedulers;
	while (*link && (*link)->address != address) {
		link = &(*link)->next;
	}
	if (!*link && !(*link = calloc(1, sizeof **link))) {
		abort();
	}
	struct scheduler *s = *link;
	s->address = address;
	if (unlink) {
		*link = s->next;
	}
	pthread_mutex_unlock(&lock);
	return s;
}

static bool eval(void *tensor, bool ask, void *data) {
	struct scheduler *s = data;
	if (ask) {
		IN_GO(s->ours = go.wants(s->watcher, tensor));
		s->theirs = s->callback && s->callback(tensor, true, s->data);
		return s->ours || s->theirs;
	}
	if (s->ours) {
		IN_GO(go.computed(s->watcher, tensor));
	}
	return !s->theirs || s->callback(tensor, false, s->data);
}

static bool open_watcher(struct scheduler *s, void *compute) {
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	pthread_once(&once, load);
	Dl_info ggml;
	if (forked) {
		miss("a process forked after its first graph, and the copy ran graphs too");
	} else if (!s->watcher && go.open && dladdr(compute, &ggml)) {
		s->set = (set_callback)original("ggml_backend_sched_set_eval_callback", compute);
		IN_GO(s->watcher = go.open(ggml.dli_fname, s->set));
		count_watchers(1);
	}
	return s->watcher && !forked;
}

static int run(int (*compute)(void *, void *), void *sched, void *graph) {
	struct scheduler *s = find(sched, false);
	if (s->running || !open_watcher(s, compute)) {
		return compute(sched, graph);
	}
	bool watched;
	IN_GO(watched = go.begin(s->watcher, graph));
	if (watched) {
		s->set(sched, eval, s);
	}
	s->running = true;
	int status = compute(sched, graph);
	s->running = false;
	if (watched) {
		s->set(sched, s->callback, s->data);
		IN_GO(go.end(s->watcher, status));
	}
	return status;
}

int ggml_backend_sched_graph_compute_async(void *sched, void *graph) {
	ORIGINAL(ggml_backend_sched_graph_compute_async);
	return run(f, sched, graph);
}

// A ggml that is linked with -Bsymbolic calls its own async form, not the one above.
int ggml_backend_sched_graph_compute(void *sched, void *graph) {
	ORIGINAL(ggml_backend_sched_graph_compute);
	return run(f, sched, graph);
}

void ggml_backend_sched_set_eval_callback(void *sched, eval_callback callback, void *data) {
	ORIGINAL(ggml_backend_sched_set_eval_callback);
	struct scheduler *s = find(sched, false);
	s->callback = callback;
	s->data = data;
	f(sched, callback, data);
}

void ggml_backend_sched_free(void *sched) {
	ORIGINAL(ggml_backend_sched_free);
	struct scheduler *s = find(sched, true);
	if (s->watcher && !forked) {
		IN_GO(go.close(s->watcher));
		count_watchers(-1);
	}
	free(s);
	f(sched);
}
