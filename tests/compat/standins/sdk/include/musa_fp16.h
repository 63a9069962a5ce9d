#pragma once

#include <cmath>
#include <cstdint>

// Written out, since GCC has _Float16 only from release 12.
struct __half {
  uint16_t bits;
};

inline float __half2float(__half value) {
  const int exponent = value.bits >> 10 & 31, fraction = value.bits & 1023;
  const float magnitude = exponent == 31  ? (fraction ? NAN : INFINITY)
                          : exponent == 0 ? std::ldexp(fraction, -24)
                                          : std::ldexp(fraction + 1024, exponent - 25);
  return value.bits >> 15 ? -magnitude : magnitude;
}

inline __half __float2half(float value) {
  const int sign = std::signbit(value) << 15;
  const float magnitude = std::fabs(value);
  if (!(magnitude < 65520)) return {uint16_t(sign | (std::isnan(value) ? 0x7e00 : 0x7c00))};
  const int exponent = magnitude < 0x1p-14f ? -14 : std::ilogb(magnitude);
  return {uint16_t(sign | (((exponent + 14) << 10) + std::lrint(std::ldexp(magnitude, 10 - exponent))))};
}
