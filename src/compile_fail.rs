//! Misuse that must not compile. Each case has a twin that differs in its last line and
//! compiles, so a case cannot pass by a typo, and none depends on the compiler's wording.

/// Makes two doctests. Only a nightly compiler checks the error code.
macro_rules! twins {
    ($($name:ident $($code:ident)? {
        $(given { $($given:tt)* })?
        compiles { $($good:tt)* }
        fails { $($bad:tt)* }
    })*) => {$(
        #[doc = twins!(@test "", $($($given)*)? $($good)*)]
        #[doc = twins!(
            @test concat!("compile_fail", $(",", stringify!($code))?), $($($given)*)? $($bad)*
        )]
        struct $name;
    )*};
    (@test $attributes:expr, $($code:tt)*) => {
        concat!("```", $attributes, "\n", twins!(@prelude), stringify!($($code)*), "\n```")
    };
    (@prelude) => {
        stringify!(
            use herdless::{Cache, Compute};
            use std::{cell::Cell, future::ready, rc::Rc, sync::Arc, sync::MutexGuard};
            fn send(_: impl Send) {}
            let cache = Cache::<u8, String>::builder(1).build().unwrap();
        )
    };
}

twins! {
    APinIsNotSend E0277 {
        compiles { send(cache.entry(&1)); }
        fails { send(cache.pin()); }
    }
    APinIsNotSync E0277 {
        compiles { send(&cache); }
        fails { send(&cache.pin()); }
    }
    APinCannotCrossAnAwaitInASendFuture {
        compiles { send(async { let _held = cache.entry(&1); ready(()).await }); }
        fails { send(async { let _held = cache.pin(); ready(()).await }); }
    }
    APinCannotOutliveItsCache E0505 {
        given { let pin = cache.pin(); }
        compiles { drop(pin); drop(cache); }
        fails { drop(cache); drop(pin); }
    }
    AnIteratorCannotOutliveItsCache E0505 {
        given { let mut entries = cache.iter(); }
        compiles { let entry = entries.next(); drop(entries); drop(cache); drop(entry); }
        fails { let entry = entries.next(); drop(cache); drop(entries); drop(entry); }
    }
    ABorrowCannotOutliveItsPin E0505 {
        given { let pin = cache.pin(); let value = pin.get(&1); }
        compiles { value.cloned(); drop(pin); }
        fails { drop(pin); value.cloned(); }
    }
    ABatchCannotOutliveItsPin E0505 {
        given { let pin = cache.pin(); let values = pin.get_batch(&[1]); }
        compiles { drop(values); drop(pin); }
        fails { drop(pin); drop(values); }
    }
    ABorrowCannotOutliveItsEntry E0505 {
        given { let entry = cache.compute(&1, |_| Compute::Put(String::new())).unwrap(); }
        compiles { let value = entry.value(); drop(cache); value.len(); }
        fails { let value = entry.value(); drop(entry); value.len(); }
    }
    ABorrowCannotLeaveRead {
        compiles { cache.read(&1, |value| value.len()); }
        fails { cache.read(&1, |value| value.as_str()); }
    }
    ABorrowCannotLeaveCompute E0521 {
        given { let mut kept = None; }
        compiles { cache.compute(&1, |old| { kept = old.cloned(); Compute::Keep }); }
        fails { cache.compute(&1, |old| { kept = old; Compute::Keep }); }
    }
    ABorrowCannotLeaveInvalidateIf E0521 {
        given { let mut kept = None; }
        compiles { cache.invalidate_if(|_, value| kept.replace(value.len()).is_some()); }
        fails { cache.invalidate_if(|_, value| kept.replace(value).is_some()); }
    }
    KeysMustBeSend E0599 {
        compiles { let _ = Cache::<Arc<u8>, u8>::builder(1); }
        fails { let _ = Cache::<Rc<u8>, u8>::builder(1); }
    }
    ValuesMustBeSend E0599 {
        compiles { let _ = Cache::<u8, Box<u8>>::builder(1); }
        fails { let _ = Cache::<u8, MutexGuard<'static, u8>>::builder(1); }
    }
    ValuesMustBeSync E0599 {
        compiles { let _ = Cache::<u8, Box<u8>>::builder(1); }
        fails { let _ = Cache::<u8, Cell<u8>>::builder(1); }
    }
    ValuesCannotBorrow E0597 {
        given { let (names, local) = (Cache::builder(1).build().unwrap(), String::new()); }
        compiles { names.insert(1, "static"); }
        fails { names.insert(1, local.as_str()); }
    }
    // Else one handle could store a function that the other would call with any borrow.
    ACacheIsInvariant E0308 {
        given { let callbacks = Cache::<u8, fn(&str)>::builder(1).build().unwrap(); }
        compiles { let _other: Cache<u8, fn(&str)> = callbacks.clone(); }
        fails { let _other: Cache<u8, fn(&'static str)> = callbacks.clone(); }
    }
    ListenersMustBeSend E0277 {
        given { let (builder, arc, rc) = (Cache::<u8, u8>::builder(1), Arc::new(0), Rc::new(0)); }
        compiles { let _ = builder.on_removal(move |_, _, _| drop(arc.clone())); }
        fails { let _ = builder.on_removal(move |_, _, _| drop(rc.clone())); }
    }
    ALoaderThatIsNotSendMakesAFutureThatIsNot {
        given {
            let rc = Rc::new(0);
            let load = cache.get_or_load_async(&1, || ready(Ok::<_, ()>(rc.to_string())));
        }
        compiles { drop(load); }
        fails { send(load); }
    }
    ALoadThatIsNotSendMakesAFutureThatIsNot {
        given { async fn holding<T>(_held: T) -> String { ready(String::new()).await } }
        compiles { send(cache.get_or_insert_with_async(&1, || holding(Arc::new(0)))); }
        fails { send(cache.get_or_insert_with_async(&1, || holding(Rc::new(0)))); }
    }
}
