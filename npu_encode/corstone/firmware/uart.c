/* UART0, for sending only. */
#include "uart.h"

#include "registers.h"

#define DATA REGISTER(UART0_BASE + 0x00)
#define STATE REGISTER(UART0_BASE + 0x04)
#define CONTROL REGISTER(UART0_BASE + 0x08)
#define BAUD_DIVIDER REGISTER(UART0_BASE + 0x10)

enum { STATE_FULL = 1, CONTROL_TRANSMIT = 1, SMALLEST_DIVIDER = 16 };

void uart_start(void)
{
    BAUD_DIVIDER = SMALLEST_DIVIDER;
    CONTROL = CONTROL_TRANSMIT;
}

void uart_send(char byte)
{
    while (STATE & STATE_FULL)
        continue;
    DATA = (uint8_t)byte;
}
