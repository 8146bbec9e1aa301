#include "port.h"

#define UART_TXDATA REGISTER(0x10013000)
#define UART_RXDATA REGISTER(0x10013004)
#define UART_TXCTRL REGISTER(0x10013008)
#define UART_RXCTRL REGISTER(0x1001300c)
#define FULL_OR_EMPTY 0x80000000u

void port_init(void)
{
    UART_TXCTRL = 1;
    UART_RXCTRL = 1;
}

uint8_t port_read(void)
{
    uint32_t word;
    do {
        word = UART_RXDATA;
    } while (word & FULL_OR_EMPTY);
    return (uint8_t)word;
}

void port_write(uint8_t byte)
{
    while (UART_TXDATA & FULL_OR_EMPTY) {}
    UART_TXDATA = byte;
}

void port_start_timer(void) {}

uint32_t port_stop_timer(void)
{
    return 0;
}

uint8_t port_ticks_per_microsecond(void)
{
    return 1;
}
