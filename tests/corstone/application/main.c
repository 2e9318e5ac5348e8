// Firmware that uses the NPU with the accesses of Arm's core driver, in their order. model.h has its data.
#include <stdint.h>

#include "model.h"

#define WORD(address) (*(volatile uint32_t *)(address))
#define NPU(offset) WORD(NPU_BASE + (offset))
#define UART(offset) WORD(0x49303000 + (offset))
enum { ID = 0, STATUS = 4, CMD = 8, RESET = 0xC, QBASE = 0x10, QCONFIG = 0x1C, QSIZE = 0x20, PROT = 0x24 };
enum { CONFIG = 0x28, REGIONCFG = 0x3C, BASEP = 0x80, INTERRUPT = 56 };

static uint8_t arena[ARENA_BYTES] __attribute__((section(".arena"), aligned(16)));
static volatile uint32_t done, failed;

static void print(const char *text) {
    while (*text) {
        while (UART(4) & 1) {}
        UART(0) = *text++;
    }
}

static void print_hex(uint32_t value, int digits) {
    while (digits--) UART(0) = "0123456789abcdef"[value >> 4 * digits & 15];
}

static void leave(int code) {
    print(code ? "Application exit code: 1.\n" : "Application exit code: 0.\n");
    print("EXITTHESIM\n");
    for (;;) {}
}

static void on_interrupt(void) {
    NPU(CMD) = (NPU(CMD) & 0xC) + CLEAR;
    failed = !(NPU(STATUS) & 1 << 5) || NPU(STATUS) & 0x194;
    done = 1;
    __asm volatile("sev");
}

static void reset_npu(void) {
    NPU(RESET) = 1;
    while (NPU(STATUS) & 8) {}
    if ((NPU(PROT) & 3) != 1) leave(1);
    for (int limit = 0x40; limit < 0x50; limit += 4) NPU(limit) = NPU(CONFIG) >> 28 ? 0x1F3F0000 : 0x0F1F0000;
}

static void infer(void) {
    const uint32_t *words = (const uint32_t *)payload;
    if (NPU(CONFIG) != words[2] || NPU(ID) >> 28 != words[3] >> 28) leave(1);
    reset_npu();
    NPU(CMD) = NPU(CMD) & 0;
    NPU(0x180) = 1;
    NPU(0x1A8) = NPU(0x1A8) | 0x200023;
    NPU(0x184) = 0x80000000;
    NPU(0x180) = NPU(0x180) | 4;
    NPU(0x180) = NPU(0x180) | 2;
    NPU(QBASE) = (uint32_t)(words + 8);
    NPU(QSIZE) = sizeof payload - 32;
    NPU(QCONFIG) = 2;
    // As under TFLite Micro, the last bases point into the arena. The fast memory lies beyond the file's content.
    const void *bases[] = {constants, arena, (void *)0x61000000, arena + INPUT_AT, arena + OUTPUT_AT};
    for (int n = 0; n < 5; n++) NPU(BASEP + 8 * n) = (uint32_t)bases[n];
    NPU(REGIONCFG) = 3;
    done = 0;
    NPU(CMD) = (NPU(CMD) & 0xC) + 1;
    while (!done) __asm volatile(WAIT);
    print("cycles ");
    print_hex(NPU(0x1A0), 8);
    NPU(0x180) = 0;
    NPU(CMD) = NPU(CMD) | 0xC;
    if (failed) leave(1);
}

static void start(void);
static void (*const vectors[16 + 64])(void) __attribute__((section(".vectors"), used)) = {(void *)0x20080000, start};

static void start(void) {
    WORD(0xE000ED08) = (uint32_t)vectors;
    WORD(0xE000ED88) |= 0xF << 20;
    WORD(0xE001E300) = 0;
    UART(0x10) = 217;
    UART(8) = UART(8) | 1;
    WORD(NPU_BASE + 0x1020) = 0;
    WORD(WORD(0xE000ED08) + 4 * (16 + INTERRUPT)) = (uint32_t)on_interrupt;
    *(volatile uint8_t *)(0xE000E400 + INTERRUPT) = 0x40;
    WORD(0xE000E104) = ENABLE << (INTERRUPT - 32);
    WORD(0xE000E104) = 1;
    print("hello\n");
    EXTRA;
    for (int round = 0; round < 2; round++) {
        for (unsigned n = 0; n < sizeof input; n++) ((volatile uint8_t *)arena)[INPUT_AT + n] = input[n];
        infer();
        print(" output ");
        for (int n = 0; n < OUTPUT_BYTES; n++) print_hex(((volatile uint8_t *)arena)[OUTPUT_AT + n], 2);
        print("\n");
    }
    leave(0);
}
