#include "Arduino.h"

#ifndef USE_TINYUSB
MockSerial Serial;
// The GPIO function of Mbed's HAL that has this name.
extern "C" void port_write(void *, int) { abort(); }
#endif

int main()
{
    setup();
    for (;;) loop();
}
