// Including this header makes the build link the library, which defines Serial.
