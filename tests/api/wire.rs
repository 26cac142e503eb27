//! A proxy between landfall and PostgreSQL, which breaks a transaction at its commit.

use std::sync::{Arc, Mutex};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::harness::until;

#[derive(Clone, Copy)]
pub enum Mishap {
    /// The connection is cut in place of the commit.
    LoseCommit,
    /// The commit arrives, and the connection is cut in place of the answer.
    LoseAnswer,
    /// The commit never arrives, and the transaction stays open.
    Stall,
}

/// The fault, and the text that marks the transaction to apply it to.
type Trap = Arc<Mutex<Option<(Mishap, &'static str)>>>;

pub struct Wire {
    /// The database's URL, through this proxy.
    pub url: String,
    trap: Trap,
}

impl Wire {
    pub async fn to(database: &str) -> Self {
        let mut url = reqwest::Url::parse(database).unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let upstream = url.port().unwrap();
        url.set_port(Some(listener.local_addr().unwrap().port())).unwrap();
        let wire = Self { url: url.into(), trap: Trap::default() };
        let trap = Arc::clone(&wire.trap);
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(carry(client, upstream, Arc::clone(&trap)));
            }
        });
        wire
    }

    /// For the next transaction in which `marker` is sent.
    pub fn trap(&self, mishap: Mishap, marker: &'static str) {
        *self.trap.lock().unwrap() = Some((mishap, marker));
    }

    pub async fn sprung(&self) {
        until("the commit", async || self.trap.lock().unwrap().is_none().then_some(())).await;
    }
}

async fn carry(mut client: TcpStream, upstream: u16, trap: Trap) -> std::io::Result<()> {
    let mut server = TcpStream::connect(("127.0.0.1", upstream)).await?;
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    let mut request = vec![0; 65536];
    let mut answer = vec![0; 65536];
    let mut transaction = String::new();
    loop {
        let length = tokio::select! {
            length = client.read(&mut request) => length?,
            length = server.read(&mut answer) => match length? {
                0 => 0,
                length => {
                    client.write_all(&answer[..length]).await?;
                    continue;
                }
            },
        };
        if length == 0 {
            return Ok(());
        }
        transaction += &String::from_utf8_lossy(&request[..length]);
        let mut mishap = None;
        if transaction.ends_with("COMMIT\0") {
            let sent = std::mem::take(&mut transaction);
            mishap = trap.lock().unwrap().take_if(|(_, marker)| sent.contains(*marker));
        }
        match mishap {
            None => server.write_all(&request[..length]).await?,
            Some((Mishap::LoseCommit, _)) => return Ok(()),
            Some((Mishap::LoseAnswer, _)) => {
                server.write_all(&request[..length]).await?;
                return server.read(&mut answer).await.map(drop);
            }
            Some((Mishap::Stall, _)) => {}
        }
    }
}
