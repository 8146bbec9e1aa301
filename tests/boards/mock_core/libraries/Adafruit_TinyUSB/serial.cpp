#include <Arduino.h>

MockSerial Serial;
