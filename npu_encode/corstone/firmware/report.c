#include "report.h"

#include "startup.h"
#include "uart.h"

#define CRC32_POLYNOMIAL 0xEDB88320u

static uint32_t checksum;

static void send(char byte)
{
    uint32_t remainder = ~checksum ^ (uint8_t)byte;
    for (int bit = 0; bit < 8; bit++)
        remainder = remainder >> 1 ^ (remainder & 1 ? CRC32_POLYNOMIAL : 0);
    checksum = ~remainder;
    uart_send(byte);
}

static void send_text(const char *text)
{
    while (*text)
        send(*text++);
}

void report_begin(const char *kind)
{
    /* The FVP prints its own messages to the same stream. */
    send_text("firmware: ");
    send_text(kind);
}

void report_text(const char *text)
{
    send(' ');
    send_text(text);
}

void report_number(uint32_t number)
{
    int shift = 28;
    while (shift && !(number >> shift))
        shift -= 4;
    report_text("0x");
    for (; shift >= 0; shift -= 4)
        send("0123456789abcdef"[number >> shift & 15]);
}

/* In Base64, since the UART is the slowest part of a run with large outputs. An underscore stands for X, so
 * that no data can spell the tag that ends the simulation. */
void report_bytes(const uint8_t *bytes, uint32_t count)
{
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVW_YZabcdefghijklmnopqrstuvwxyz0123456789+/";
    send(' ');
    for (uint32_t at = 0; at < count; at += 3) {
        uint32_t left = count - at, group = 0;
        for (uint32_t byte = 0; byte < 3; byte++)
            group = group << 8 | (byte < left ? bytes[at + byte] : 0);
        for (uint32_t digit = 0; digit < 4; digit++)
            send(digit <= left ? digits[group >> (18 - 6 * digit) & 63] : '=');
    }
}

void report_end(void)
{
    send('\n');
}

void report_finish(void)
{
    uint32_t of_earlier_lines = checksum;
    report_begin("end");
    report_number(of_earlier_lines);
    report_end();
}

_Noreturn void report_failure(const char *what, uint32_t number)
{
    report_begin("error");
    report_text(what);
    report_number(number);
    report_end();
    shut_down();
}
