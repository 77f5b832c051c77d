//! What an operator relies on: backups, new secrets, traces, logs, and a clean stop.

mod backup;
mod logs;
mod rotation;
mod shutdown;
mod traces;
