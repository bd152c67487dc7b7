// Puts the hook around each graph that the program runs.

#include "shim.h"

#include <pthread.h>
#include <signal.h>
#include <sys/resource.h>

typedef bool (*eval_callback)(void *tensor, bool ask, void *data);
typedef void (*set_callback)(void *sched, eval_callback, void *data);
// A compute_function runs a graph on a scheduler, a backend or a ggml_cplan.
typedef int (*compute_function)(void *on, void *graph);

// What cmd/librangeprof exports.
static struct {
	uintptr_t (*open)(const char *settings, const char *ggml, void *setter);
	bool (*begin)(uintptr_t watcher, void *graph, bool in_parts);
	bool (*wants)(uintptr_t watcher, void *tensor);
	void (*computed)(uintptr_t watcher, void *tensor);
	bool (*next)(uintptr_t watcher, void *part);
	void (*end)(uintptr_t watcher, int status);
	void (*flush)(uintptr_t watcher);
	void (*close)(uintptr_t watcher);
} go;

// depth is above 0 while this thread is in the hook, or runs a graph that the hook
// has been offered. Any graph that it comes to then is the hook's own, or a part of that one.
static __thread int depth;
#define NESTED(statement) do { \
		depth++; \
		statement; \
		depth--; \
	} while (0)

// A signal's handler would run on a goroutine's stack, and overrun it. So signals
// wait, or go to another thread, while this one is in Go. Go's own threads keep
// the mask that the library was loaded with.
static sigset_t blocked;
#define IN_GO(statement) do { \
		sigset_t mask; \
		pthread_sigmask(SIG_BLOCK, &blocked, &mask); \
		NESTED(statement); \
		pthread_sigmask(SIG_SETMASK, &mask, NULL); \
	} while (0)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static bool forked; // Go's threads were left behind in the parent

static void before_fork(void) { pthread_mutex_lock(&lock); }
static void in_parent(void) { pthread_mutex_unlock(&lock); }
static void in_child(void) {
	forked = go.open != NULL;
	pthread_mutex_unlock(&lock);
}

__attribute__((constructor)) static void start(void) { pthread_atfork(before_fork, in_parent, in_child); }

static int watchers;

static void count_watchers(int change) {
	pthread_mutex_lock(&lock);
	mark_busy((watchers += change) > 0);
	pthread_mutex_unlock(&lock);
}

static void load(void) {
	sigfillset(&blocked);
	// Faults, and Go's preemption.
	const int unblocked[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGABRT, SIGURG};
	for (size_t i = 0; i < sizeof unblocked / sizeof *unblocked; i++) {
		sigdelset(&blocked, unblocked[i]);
	}
	// Go changes both of these as it starts, and they are the program's.
	struct sigaction on_pipe;
	struct rlimit files;
	sigaction(SIGPIPE, NULL, &on_pipe);
	getrlimit(RLIMIT_NOFILE, &files);

	const char *path = value_of(LIBRARY);
	void *library = NULL;
	IN_GO(library = path ? dlopen(path, RTLD_NOW | RTLD_LOCAL) : NULL);
	void (*ready)(void) = library ? dlsym(library, "rangeprofReady") : NULL;
	if (!ready) {
		const char *cause = dlerror();
		char reason[1024];
		snprintf(reason, sizeof reason, "a process could not load rangeprof's library: %s",
			cause ? cause : "its name was unset");
		report_missed(reason);
		return;
	}
	IN_GO(ready());
	sigaction(SIGPIPE, &on_pipe, NULL);
	setrlimit(RLIMIT_NOFILE, &files);
	go.begin = dlsym(library, "rangeprofBegin");
	go.wants = dlsym(library, "rangeprofWants");
	go.computed = dlsym(library, "rangeprofComputed");
	go.next = dlsym(library, "rangeprofNext");
	go.flush = dlsym(library, "rangeprofFlush");
	go.end = dlsym(library, "rangeprofEnd");
	go.close = dlsym(library, "rangeprofClose");
	go.open = dlsym(library, "rangeprofOpen");
}

// look_up_in looks a function up in an object and in what that links to. The object
// stays loaded, so that the address stays good.
static void *look_up_in(const char *object, const char *name) {
	void *handle = object && *object ? dlopen(object, RTLD_LAZY | RTLD_NOLOAD) : NULL;
	void *f = handle ? dlsym(handle, name) : NULL;
	Dl_info found, own;
	return f && dladdr(f, &found) && dladdr(&go, &own) && found.dli_fbase != own.dli_fbase ? f : NULL;
}

// look_up returns the function that a caller would have got without this library,
// or NULL. RTLD_NEXT misses a ggml that was loaded locally, as by Python.
static void *look_up(const char *name, void *caller) {
	void *f = dlsym(RTLD_NEXT, name);
	Dl_info info;
	if (!f && dladdr(caller, &info)) {
		f = look_up_in(info.dli_fname, name);
	}
	// After a tail call the return address is some other library's.
	for (struct link_map *object = _r_debug.r_map; !f && object; object = object->l_next) {
		f = look_up_in(object->l_name, name);
	}
	return f;
}

// A lookup takes tens of microseconds, so those for the last few callers are kept.
enum { CALLERS = 4 };
struct lookups {
	void *callers[CALLERS], *found[CALLERS];
	unsigned made;
};

static void *original(struct lookups *kept, const char *name, void *caller) {
	for (int i = 0; i < CALLERS; i++) {
		if (kept->callers[i] == caller) {
			return kept->found[i];
		}
	}
	void *f = look_up(name, caller);
	if (!f) {
		fprintf(stderr, "rangeprof: the program calls %s, and has no ggml\n", name);
		abort();
	}
	int i = kept->made++ % CALLERS;
	kept->callers[i] = caller;
	return kept->found[i] = f;
}

// ORIGINAL declares f, the function that its wrapper intercepts.
#define ORIGINAL(function) \
	static __thread struct lookups kept; \
	__typeof__(function) *f = original(&kept, #function, __builtin_return_address(0))

// A runner is a scheduler or a backend. One with no address is for graphs that need neither.
struct runner {
	void *address;
	uintptr_t watcher;
	bool running; // a function that computes may call its async form

	// ggml has no getter for a program's own callback, so each scheduler's is kept.
	eval_callback callback;
	void *data;
	set_callback set;
	bool ours, theirs; // who wants the node that was last asked about

	struct runner *next;
};

static struct runner *runners;

// find_runner returns the runner at an address, which it makes if need be, and unlinks if
// asked. With no address it takes any that is idle, since threads may run graphs at once.
static struct runner *find_runner(void *address, bool unlink) {
	pthread_mutex_lock(&lock);
	struct runner **link = &runners;
	while (*link && ((*link)->address != address || (!address && (*link)->running))) {
		link = &(*link)->next;
	}
	if (!*link && !(*link = calloc(1, sizeof **link))) {
		abort();
	}
	struct runner *r = *link;
	r->address = address;
	r->running |= !address;
	if (unlink) {
		*link = r->next;
	}
	pthread_mutex_unlock(&lock);
	return r;
}

static void free_runner(void *address) {
	if (!address) {
		return;
	}
	struct runner *r = find_runner(address, true);
	if (r->watcher && !forked) {
		IN_GO(go.close(r->watcher));
		count_watchers(-1);
	}
	free(r);
}

// finish sends the last counts of what was never freed. Devices may be gone by now.
__attribute__((destructor)) static void finish(void) {
	if (watchers > 0 && !forked && depth == 0 && pthread_mutex_trylock(&lock) == 0) {
		for (struct runner *r = runners; r; r = r->next) {
			if (r->watcher) {
				IN_GO(go.flush(r->watcher));
			}
		}
		pthread_mutex_unlock(&lock);
	}
	if (watchers > 0) {
		mark_busy(false);
	}
}

// begin reports whether a graph is watched. Function is any of the ggml that runs it.
static bool begin(struct runner *r, void *function, void *graph, bool in_parts) {
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	pthread_once(&once, load);
	if (forked) {
		report_missed("a process forked after its first graph, and the child ran graphs too");
		return false;
	}
	Dl_info ggml;
	if (!r->watcher && go.open && dladdr(function, &ggml)) {
		r->set = (set_callback)look_up("ggml_backend_sched_set_eval_callback", function);
		IN_GO(r->watcher = go.open(value_of(SETTINGS), ggml.dli_fname, r->set));
		count_watchers(1);
	}
	bool watched = false;
	if (r->watcher) {
		IN_GO(watched = go.begin(r->watcher, graph, in_parts));
	}
	return watched;
}

// call_program_callback calls the program's callback. A graph that this runs is the program's own.
static bool call_program_callback(void *tensor, bool ask, void *data) {
	struct runner *r = data;
	int outer = depth;
	depth = 0;
	bool answer = r->callback(tensor, ask, r->data);
	depth = outer;
	return answer;
}

static bool eval(void *tensor, bool ask, void *data) {
	struct runner *r = data;
	if (ask) {
		IN_GO(r->ours = go.wants(r->watcher, tensor));
		r->theirs = r->callback && call_program_callback(tensor, true, r);
		return r->ours || r->theirs;
	}
	if (r->ours) {
		IN_GO(go.computed(r->watcher, tensor));
	}
	return !r->theirs || call_program_callback(tensor, false, r);
}

static int run_scheduled(compute_function compute, void *sched, void *graph) {
	struct runner *r = find_runner(sched, false);
	if (r->running) {
		return compute(sched, graph);
	}
	bool watched = begin(r, compute, graph, false);
	bool replaced = watched || (r->callback && r->set);
	if (replaced) {
		r->set(sched, watched ? eval : call_program_callback, r);
	}
	int status;
	r->running = true;
	NESTED(status = compute(sched, graph));
	r->running = false;
	if (replaced) {
		r->set(sched, r->callback, r->data);
	}
	if (watched) {
		IN_GO(go.end(r->watcher, status));
	}
	return status;
}

int ggml_backend_sched_graph_compute_async(void *sched, void *graph) {
	ORIGINAL(ggml_backend_sched_graph_compute_async);
	return run_scheduled(f, sched, graph);
}

// A ggml that is linked with -Bsymbolic calls its own async form, not the one above.
int ggml_backend_sched_graph_compute(void *sched, void *graph) {
	ORIGINAL(ggml_backend_sched_graph_compute);
	return run_scheduled(f, sched, graph);
}

void ggml_backend_sched_set_eval_callback(void *sched, eval_callback callback, void *data) {
	ORIGINAL(ggml_backend_sched_set_eval_callback);
	struct runner *r = find_runner(sched, false);
	r->callback = callback;
	r->data = data;
	f(sched, callback, data);
}

void ggml_backend_sched_free(void *sched) {
	ORIGINAL(ggml_backend_sched_free);
	free_runner(sched);
	f(sched);
}

// offered counts the graphs with no scheduler that this thread has offered to the hook.
static __thread unsigned offered;

// A ggml_backend_synchronize, or what stands for it where nothing is asynchronous.
typedef void (*wait_function)(void *on);
static void no_wait(void *on) {}

// run_direct runs a graph that has no scheduler, and so no eval callback. It does as
// a scheduler would: a part at a time, each ending at a node that the hook wants.
static int run_direct(struct runner *r, void *function, compute_function compute, wait_function wait, void *on,
	void *graph) {
	int status = 0;
	offered++;
	if (!begin(r, function, graph, true)) {
		NESTED(status = compute(on, graph));
		return status;
	}
	uint64_t part[32]; // a ggml.GraphView
	for (bool more = true; more && status == 0;) {
		wait(on); // at first, for inputs that are on their way
		IN_GO(more = go.next(r->watcher, part));
		if (more) {
			NESTED(status = compute(on, part));
		}
	}
	IN_GO(go.end(r->watcher, status));
	return status;
}

static int run_on_backend(compute_function compute, void *backend, void *graph) {
	static __thread struct lookups kept;
	if (depth > 0) {
		return compute(backend, graph);
	}
	wait_function wait = (wait_function)original(&kept, "ggml_backend_synchronize", compute);
	return run_direct(find_runner(backend, false), compute, compute, wait, backend, graph);
}

int ggml_backend_graph_compute_async(void *backend, void *graph) {
	ORIGINAL(ggml_backend_graph_compute_async);
	return run_on_backend(f, backend, graph);
}

int ggml_backend_graph_compute(void *backend, void *graph) {
	ORIGINAL(ggml_backend_graph_compute);
	return run_on_backend(f, backend, graph);
}

void ggml_backend_free(void *backend) {
	ORIGINAL(ggml_backend_free);
	free_runner(backend);
	f(backend);
}

// A cpu_call is a call of ggml_graph_compute, but for its graph.
struct cpu_call {
	int (*f)(void *graph, void *plan);
	void *plan; // a plan for a graph will do for any part of it
};

static int compute_on_cpu(void *on, void *graph) {
	struct cpu_call *call = on;
	return call->f(graph, call->plan);
}

int ggml_graph_compute(void *graph, void *plan) {
	ORIGINAL(ggml_graph_compute);
	if (depth > 0) {
		return f(graph, plan);
	}
	struct runner *r = find_runner(NULL, false);
	int status = run_direct(r, f, compute_on_cpu, no_wait, &(struct cpu_call){f, plan}, graph);
	pthread_mutex_lock(&lock);
	r->running = false;
	pthread_mutex_unlock(&lock);
	return status;
}

// The next two cannot run a part of a graph. Both call ggml_graph_compute, which can,
// unless their library is linked so that its calls stay within it.
static int check_offered(unsigned before, int status) {
	if (depth == 0 && offered == before) {
		report_missed("a process ran a graph inside ggml's CPU library, bypassing the hook; "
			"link that without -Bsymbolic");
	}
	return status;
}

int ggml_graph_compute_with_ctx(void *context, void *graph, int threads) {
	ORIGINAL(ggml_graph_compute_with_ctx);
	unsigned before = offered;
	return check_offered(before, f(context, graph, threads));
}

int ggml_backend_graph_plan_compute(void *backend, void *plan) {
	ORIGINAL(ggml_backend_graph_plan_compute);
	unsigned before = offered;
	return check_offered(before, f(backend, plan));
}

// ggml_graph_compute starts with this. That reveals a program that took its
// address from the library, as Python's ctypes does, and so bypassed the wrapper.
void ggml_cpu_init(void) {
	ORIGINAL(ggml_cpu_init);
	Dl_info caller;
	bool named = depth == 0 && dladdr(__builtin_return_address(0), &caller) && caller.dli_sname;
	if (named && strcmp(caller.dli_sname, "ggml_graph_compute") == 0) {
		report_missed("a process called ggml_graph_compute by its address, bypassing the hook; "
			"use ggml_backend_graph_compute");
	}
	f();
}
