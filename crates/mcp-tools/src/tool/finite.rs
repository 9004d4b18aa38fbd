//! Detects NaN and infinity, which `serde_json` would silently serialize as `null`.

use serde::ser::{self, Error as _, Serialize};
use serde_json::Error;

/// Fails with the path of the first number in `value` that JSON cannot represent.
pub(super) fn check<T: Serialize + ?Sized>(value: &T) -> Result<(), String> {
    // Tracking the path allocates, so it is done only after an error is found.
    if value.serialize(FiniteChecker).is_ok() {
        return Ok(());
    }
    serde_path_to_error::serialize(value, FiniteChecker).map_err(|error| {
        match error.path().iter().next() {
            Some(_) => format!("`{}` is {}", error.path(), error.inner()),
            None => format!("the value is {}", error.inner()),
        }
    })
}

/// A serializer that writes nothing.
struct FiniteChecker;

/// Implements the serializer methods that have no nested value to check.
macro_rules! impl_leaf_methods {
    ($($method:ident($($argument:ty),*) -> $output:ty = $value:expr;)*) => {$(
        fn $method(self $(, _: $argument)*) -> Result<$output, Error> {
            Ok($value)
        }
    )*};
    ($($method:ident($($argument:ty),*))*) => {
        impl_leaf_methods! { $($method($($argument),*) -> () = ();)* }
    };
}

type Name = &'static str;

impl ser::Serializer for FiniteChecker {
    type Ok = ();
    type Error = Error;
    type SerializeSeq = Self;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;
    type SerializeTupleVariant = Self;
    type SerializeMap = Self;
    type SerializeStruct = Self;
    type SerializeStructVariant = Self;

    fn serialize_f64(self, number: f64) -> Result<(), Error> {
        if number.is_finite() {
            return Ok(());
        }
        Err(Error::custom(format_args!("{number}, which JSON cannot represent")))
    }

    fn serialize_f32(self, number: f32) -> Result<(), Error> {
        self.serialize_f64(number.into())
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<(), Error> {
        value.serialize(self)
    }

    fn serialize_newtype_struct<T>(self, _: Name, value: &T) -> Result<(), Error>
    where
        T: Serialize + ?Sized,
    {
        value.serialize(self)
    }

    fn serialize_newtype_variant<T>(self, _: Name, _: u32, _: Name, value: &T) -> Result<(), Error>
    where
        T: Serialize + ?Sized,
    {
        value.serialize(self)
    }

    impl_leaf_methods! {
        serialize_i8(i8) serialize_i16(i16) serialize_i32(i32) serialize_i64(i64)
        serialize_u8(u8) serialize_u16(u16) serialize_u32(u32) serialize_u64(u64)
        serialize_i128(i128) serialize_u128(u128) serialize_bool(bool) serialize_char(char)
        serialize_str(&str) serialize_bytes(&[u8]) serialize_none() serialize_unit()
        serialize_unit_struct(Name) serialize_unit_variant(Name, u32, Name)
    }

    impl_leaf_methods! {
        serialize_seq(Option<usize>) -> Self = FiniteChecker;
        serialize_tuple(usize) -> Self = FiniteChecker;
        serialize_tuple_struct(Name, usize) -> Self = FiniteChecker;
        serialize_tuple_variant(Name, u32, Name, usize) -> Self = FiniteChecker;
        serialize_map(Option<usize>) -> Self = FiniteChecker;
        serialize_struct(Name, usize) -> Self = FiniteChecker;
        serialize_struct_variant(Name, u32, Name, usize) -> Self = FiniteChecker;
    }
}

/// Implements the compound serializers, which check each element.
macro_rules! impl_compound_serializers {
    ($($container:ident { $($method:ident($($name:ty)?))* })*) => {$(
        impl ser::$container for FiniteChecker {
            type Ok = ();
            type Error = Error;

            $(fn $method<T>(&mut self, $(_: $name,)? value: &T) -> Result<(), Error>
            where
                T: Serialize + ?Sized,
            {
                value.serialize(FiniteChecker)
            })*

            fn end(self) -> Result<(), Error> {
                Ok(())
            }
        }
    )*};
}

impl_compound_serializers! {
    SerializeSeq { serialize_element() }
    SerializeTuple { serialize_element() }
    SerializeTupleStruct { serialize_field() }
    SerializeTupleVariant { serialize_field() }
    SerializeMap { serialize_key() serialize_value() }
    SerializeStruct { serialize_field(Name) }
    SerializeStructVariant { serialize_field(Name) }
}
