/* The port of the CPU targets. Its registers exist only in kilofit's emulator. */
#include "port.h"

/* Reads as the next received byte, or as UART_EMPTY. A write transmits a byte. */
#define UART_DATA REGISTER(0x40000000)
#define UART_EMPTY 0x100
#define TIMER_COUNT REGISTER(0x40000004)
#define TIMER_TICKS_PER_MICROSECOND REGISTER(0x40000008)

static uint32_t timer_start_count;

void port_init(void) {}

uint8_t port_read(void)
{
    uint32_t data;
    do {
        data = UART_DATA;
    } while (data == UART_EMPTY);
    return (uint8_t)data;
}

void port_write(uint8_t byte)
{
    UART_DATA = byte;
}

void port_start_timer(void)
{
    timer_start_count = TIMER_COUNT;
}

uint32_t port_stop_timer(void)
{
    return TIMER_COUNT - timer_start_count;
}

uint8_t port_ticks_per_microsecond(void)
{
    return (uint8_t)TIMER_TICKS_PER_MICROSECOND;
}
