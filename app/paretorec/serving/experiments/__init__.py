"""The parts of experiments that need a serving process: enrolment, report updates, and work on the active front."""
