/* Our own declarations of the calls of Arm's core driver that the kit makes. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#ifdef __cplusplus
extern "C" {
#endif
struct ethosu_driver;
struct ethosu_driver *ethosu_reserve_driver(void);
void ethosu_release_driver(struct ethosu_driver *driver);
int ethosu_request_power(struct ethosu_driver *driver);
void ethosu_release_power(struct ethosu_driver *driver);
int ethosu_invoke_v3(struct ethosu_driver *driver, const void *payload, const int payload_bytes, uint64_t *const bases,
                     const size_t *sizes, const int count, void *user);
#ifdef __cplusplus
}
#endif
