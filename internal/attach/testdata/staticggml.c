// A program or library that has the bytes of the file GGML among its constants, as
// one that is linked with a static ggml does.

__asm__(".section .rodata\n.incbin \"" GGML "\"\n.text");

int main(void) { return 0; }
