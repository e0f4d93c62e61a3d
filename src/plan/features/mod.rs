//! Each feature takes the facts that it needs, and gives its steps and its problems. None knows of another.

pub mod accounts;
pub mod backups;
pub mod gateway;
pub mod pods;
pub mod prerequisites;
pub mod restore_job;
mod scratch;
pub mod secrets;
pub mod services;
pub mod storage;
pub mod stores;
mod unscheduled_backup;
pub mod upgrade_jobs;
pub mod workloads;
