#pragma once

void uart_start(void);
void uart_send(char byte);
