/* The lines that the host reads; transcript.py is the other end. */
#pragma once

#include <stdint.h>

void report_begin(const char *kind);
void report_text(const char *text);
void report_number(uint32_t number);
void report_bytes(const uint8_t *bytes, uint32_t count);
void report_end(void);

/* The last line, with a CRC-32 of all before it. */
void report_finish(void);

/* An error line that ends in a number. Nothing follows it. */
_Noreturn void report_failure(const char *what, uint32_t number);
