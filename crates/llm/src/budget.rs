//! Limits on spending. The most that a request can cost is set aside before it is sent, so that
//! requests in parallel cannot pass the limit together.

use parking_lot::Mutex;

#[async_trait::async_trait]
pub trait Budget: Send + Sync {
    /// Sets money aside, or says why not.
    async fn reserve(&self, usd: f64) -> Result<Hold, String>;

    /// Replaces a hold by the real cost. One whose cost stays unknown is never settled.
    async fn settle(&self, hold: Hold, cost_usd: f64);
}

#[derive(Debug)]
pub struct Hold {
    pub usd: f64,
    /// Where a budget has periods, the one that was charged.
    pub period: String,
}

impl Hold {
    /// Grants a hold if the limit leaves room for it.
    pub fn within(limit_usd: f64, spent_usd: f64, usd: f64, period: &str) -> Result<Self, String> {
        if spent_usd + usd <= limit_usd {
            return Ok(Self { usd, period: period.to_owned() });
        }
        Err(format!(
            "over budget: ${spent_usd:.4} of ${limit_usd} is used {period}, \
             and this request could cost ${usd:.4}"
        ))
    }
}

/// A budget for as long as the value lives.
pub struct MemoryBudget {
    limit_usd: f64,
    spent_usd: Mutex<f64>,
}

impl MemoryBudget {
    /// `spent_usd` carries over what an earlier run has used.
    pub fn new(limit_usd: f64, spent_usd: f64) -> Self {
        Self { limit_usd, spent_usd: Mutex::new(spent_usd) }
    }

    /// Holds included.
    pub fn spent_usd(&self) -> f64 {
        *self.spent_usd.lock()
    }
}

#[async_trait::async_trait]
impl Budget for MemoryBudget {
    async fn reserve(&self, usd: f64) -> Result<Hold, String> {
        let mut spent_usd = self.spent_usd.lock();
        let hold = Hold::within(self.limit_usd, *spent_usd, usd, "so far")?;
        *spent_usd += usd;
        Ok(hold)
    }

    async fn settle(&self, hold: Hold, cost_usd: f64) {
        *self.spent_usd.lock() += cost_usd - hold.usd;
    }
}
