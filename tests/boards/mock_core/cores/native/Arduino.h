// The parts of the Arduino API that the example sketches use. Serial is stdin and stdout.
#pragma once
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

struct MockSerial {
    void begin(long) {}
    int available() { return 1; }
    int read()
    {
        int byte = getchar();
        if (byte == EOF) exit(0);
        return byte;
    }
    void write(uint8_t byte) { putchar(byte); }
    template <class... T> void print(T...) {}
    template <class... T> void println(T...) {}
};
extern MockSerial Serial;

inline unsigned long micros() { return 0; }
inline void delay(unsigned long) {}
void setup();
void loop();
