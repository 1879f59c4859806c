//! What TLS says in the clear: the first message of each side.

use tls_parser::{TlsExtension, TlsMessage, TlsMessageHandshake, parse_tls_extensions, parse_tls_plaintext};

#[derive(Debug, Clone, PartialEq)]
pub enum Hello {
    Client { random: Vec<u8>, server_name: Option<String> },
    Server { random: Vec<u8>, cipher_suite: u16 },
}

impl Hello {
    /// `None` unless the bytes begin with a whole record that begins with one.
    pub fn at(bytes: &[u8]) -> Option<Self> {
        let (_, record) = parse_tls_plaintext(bytes).ok()?;
        match record.msg.first()? {
            TlsMessage::Handshake(TlsMessageHandshake::ClientHello(hello)) => {
                let extensions = hello.ext.and_then(|bytes| parse_tls_extensions(bytes).ok()).map(|(_, all)| all);
                let server_name = extensions.into_iter().flatten().find_map(|extension| match extension {
                    TlsExtension::SNI(names) => String::from_utf8(names.first()?.1.to_vec()).ok(),
                    _ => None,
                });
                Some(Self::Client { random: hello.random.to_vec(), server_name })
            }
            TlsMessage::Handshake(TlsMessageHandshake::ServerHello(hello)) => {
                Some(Self::Server { random: hello.random.to_vec(), cipher_suite: hello.cipher.0 })
            }
            _ => None,
        }
    }

    /// The host that a client asks for.
    pub fn server_name(&self) -> Option<&str> {
        if let Self::Client { server_name, .. } = self {
            server_name.as_deref().filter(|name| name.len() <= 253)
        } else {
            None
        }
    }
}
