/* Lets the library link until the rest of the core defines these. */
#include "core/settings.h"

__attribute__((weak)) const services_t *services;

__attribute__((weak)) const settings_t *lib_settings(ucc_lib_h lib)
{
    return NULL;
}
