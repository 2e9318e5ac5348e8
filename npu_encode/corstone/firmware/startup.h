#pragma once

/* Ends the simulation. */
_Noreturn void shut_down(void);
