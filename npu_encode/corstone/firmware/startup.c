/* From reset to main, and from main to the end of the simulation. */
#include "startup.h"

#include "registers.h"
#include "report.h"
#include "uart.h"

#define AIRCR REGISTER(0xE000ED0Cu)
#define SYSTEM_RESET_REQUEST 0x05FA0004u
#define EXIT_TAG "EXITTHESIM\n"
#define END_OF_TRANSMISSION 0x04
#define SHUTDOWN_SPINS 100000u

extern uint32_t bss_start[], bss_end[], stack_top[];
int main(void);

_Noreturn void shut_down(void)
{
    /* The FVP stops on the tag or on the byte, though not at once; some versions miss the byte. QEMU ignores both,
     * and stops on the reset under -no-reboot. */
    for (const char *letter = EXIT_TAG; *letter; letter++)
        uart_send(*letter);
    uart_send(END_OF_TRANSMISSION);
    for (uint32_t spin = 0; spin < SHUTDOWN_SPINS; spin++)
        __asm__ volatile("nop");
    AIRCR = SYSTEM_RESET_REQUEST;
    for (;;)
        continue;
}

_Noreturn void on_reset(void)
{
    for (uint32_t *word = bss_start; word < bss_end; word++)
        *word = 0;
    uart_start();
    main();
    shut_down();
}

static void on_fault(void)
{
    uint32_t exception;
    __asm__ volatile("mrs %0, ipsr" : "=r"(exception));
    report_failure("CPU fault: exception", exception);
}

/* No interrupt is enabled, and the other faults escalate to HardFault, so the table can end there. */
__attribute__((section(".vectors"), used)) static const struct {
    uint32_t *stack;
    void (*reset)(void), (*nmi)(void), (*hard_fault)(void);
} vectors = {stack_top, on_reset, on_fault, on_fault};
