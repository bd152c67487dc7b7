// launch WAY PROGRAM A B runs a program with an environment that has only OWN=kept.

#define _GNU_SOURCE
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int argc, char **argv) {
	char *way = argv[1], **args = argv + 2, *env[] = {"OWN=kept", NULL}, command[4096];
	snprintf(command, sizeof command, "'%s' '%s' '%s'", args[0], args[1], args[2]);
	clearenv();
	putenv(env[0]);
	pid_t child = -1;
	if (!strcmp(way, "system")) {
		return system(command) != 0;
	} else if (!strcmp(way, "popen")) {
		return pclose(popen(command, "w")) != 0;
	} else if (!strcmp(way, "posix_spawn")) {
		posix_spawn(&child, args[0], NULL, NULL, args, env);
	} else if (!strcmp(way, "posix_spawnp")) {
		posix_spawnp(&child, args[0], NULL, NULL, args, env);
	} else if ((child = vfork()) == 0) {
		if (!strcmp(way, "execve")) execve(args[0], args, env);
		if (!strcmp(way, "execvpe")) execvpe(args[0], args, env);
		if (!strcmp(way, "fexecve")) fexecve(open(args[0], O_RDONLY), args, env);
		if (!strcmp(way, "execv")) execv(args[0], args);
		if (!strcmp(way, "execvp")) execvp(args[0], args);
		if (!strcmp(way, "execl")) execl(args[0], args[0], args[1], args[2], NULL);
		if (!strcmp(way, "execlp")) execlp(args[0], args[0], args[1], args[2], NULL);
		if (!strcmp(way, "execle")) execle(args[0], args[0], args[1], args[2], NULL, env);
		if (!strcmp(way, "syscall")) syscall(SYS_execve, args[0], args, env);
		_exit(1);
	}
	int status;
	return waitpid(child, &status, 0) != child || status != 0;
}
