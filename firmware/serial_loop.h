/* kilofit's serial protocol, for any program that has a byte stream and a timer. */
#ifndef SERIAL_LOOP_H
#define SERIAL_LOOP_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Pass this to serial_receive() instead of bytes that the UART lost. */
#define SERIAL_LOST 0

/* Process one received byte. A line ending runs the model and writes the reply. */
void serial_receive(uint8_t byte);

#ifdef ARDUINO
/* Mbed's HAL exports a port_write too, and its Arduino core links every object. */
#define port_write kilofit_port_write
#endif

/* The program implements these. port_stop_timer() returns the ticks since port_start_timer(),
 * or 0 if the interval was not timed. */
void port_write(uint8_t byte);
void port_start_timer(void);
uint32_t port_stop_timer(void);
uint8_t port_ticks_per_microsecond(void);

#ifdef __cplusplus
}
#endif

#endif
